// swift-tools-version:6.0
import PackageDescription

let package = Package(
    name: "OdetEdge",
    platforms: [.macOS(.v14)],
    products: [.library(name: "OdetEdge", targets: ["OdetEdge"])],
    targets: [
        .target(name: "OdetEdge"),
        .testTarget(name: "OdetEdgeTests", dependencies: ["OdetEdge"]),
    ]
)
