// swift-tools-version:6.0
import PackageDescription

let package = Package(
    name: "OdetEdgeApp",
    platforms: [.macOS(.v14)],
    dependencies: [.package(path: "../OdetEdge")],
    targets: [.executableTarget(name: "OdetEdgeApp", dependencies: ["OdetEdge"])]
)
