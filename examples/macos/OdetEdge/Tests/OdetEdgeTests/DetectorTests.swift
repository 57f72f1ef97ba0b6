import Foundation
import XCTest

@testable import OdetEdge

/// These run against the real helper, which must be on the PATH.
final class DetectorTests: XCTestCase {
    static let harbour = URL(fileURLWithPath: #filePath + "/../../../../../harbour.tif").standardized

    func testBoxesEqualPythons() async throws {
        struct Predictions: Decodable {
            struct Row: Decodable { let bbox: [Double], score: Double, class_name: String }
            struct Scene: Decodable { let predictions: [Row] }
            let results: [Scene]
        }
        let file = FileManager.default.temporaryDirectory.appendingPathComponent("\(UUID()).json")
        defer { try? FileManager.default.removeItem(at: file) }
        let arguments = ["detect", Self.harbour.path, "-o", file.path]
        try Process.run(HelperProcess.find(), arguments: arguments).waitUntilExit()
        let expected = try JSONDecoder().decode(Predictions.self, from: Data(contentsOf: file))
            .results[0].predictions
        XCTAssertGreaterThan(expected.count, 5)

        let detector = try await Detector()
        for scene in [SceneInput.path(Self.harbour), .file(try Data(contentsOf: Self.harbour))] {
            let found = try await detector.detect(scene).detections
            XCTAssertEqual(found.map(\.className), expected.map(\.class_name))
            for (ours, theirs) in zip(found, expected) {
                XCTAssertEqual(ours.score, theirs.score, accuracy: 1e-4)
                zip(ours.box, theirs.bbox).forEach { XCTAssertEqual($0, $1, accuracy: 1e-3) }
            }
        }
    }

    func testAnErrorLeavesTheHelperRunning() async throws {
        let detector = try await Detector()
        let error = await thrown { try await detector.detect(.path(URL(fileURLWithPath: "/no.tif"))) }
        XCTAssertEqual(error as? OdetEdgeError, .refused("/no.tif does not exist"))
        let grey = SceneInput.pixels(Data(count: 64 * 32), width: 64, height: 32, channels: 1)
        let found = try await detector.detect(grey)
        XCTAssertEqual([found.width, found.height], [64, 32])
        XCTAssertEqual(found.summary, "No objects")
    }

    func testCancellingATaskStopsItsWork() async throws {
        let detector = try await Detector()
        let (shares, sink) = AsyncStream<Double>.makeStream()
        let (scene, slowly) = (SceneInput.path(Self.harbour), DetectOptions(scale: 16))
        let report: @Sendable (Double) -> Void = { sink.yield($0) }
        let task = Task { try await detector.detect(scene, options: slowly, progress: report) }
        let first = await shares.first { _ in true }
        XCTAssertLessThan(try XCTUnwrap(first), 1)
        task.cancel()
        let error = await thrown { try await task.value }
        XCTAssertTrue(error is CancellationError)
        let after = try await detector.detect(.path(Self.harbour))
        XCTAssertFalse(after.detections.isEmpty)
    }

    func testADeadHelperIsAClearError() async throws {
        let detector = try await Detector()
        let pid = detector.helper.identifier
        let during = await thrown {
            try await detector.detect(.path(Self.harbour), options: .init(scale: 16)) { _ in
                kill(pid, SIGKILL)
            }
        }
        let after = await thrown { try await detector.detect(.path(Self.harbour)) }
        for error in [during, after] {
            XCTAssertEqual(error as? OdetEdgeError, .helperStopped(status: SIGKILL, log: ""))
        }
    }

    func testABadModelOrHelperFailsAtLaunch() async {
        let noModel = await thrown { try await Detector(model: "missing.onnx") }
        XCTAssertEqual(noModel?.localizedDescription.hasPrefix("missing.onnx does not exist"), true)
        let noHelper = await thrown { try await Detector(executable: URL(fileURLWithPath: "/none")) }
        XCTAssertEqual(noHelper as? OdetEdgeError, .helperNotFound)
    }

    func testASessionEndsWithBoxesAndGeoJSON() async throws {
        let session = await SceneSession()
        await session.open(Self.harbour).value
        guard case .done(let found) = await session.state else { return XCTFail("not done") }
        let geojson = Data(try XCTUnwrap(found.geojson).utf8)
        let features = (try JSONSerialization.jsonObject(with: geojson) as? [String: Any])?["features"]
        XCTAssertEqual((features as? [Any])?.count, found.detections.count)
        let half = CGSize(width: found.width / 2, height: found.height / 2)
        let corner = found.outline(of: found.detections[0], in: half)[0]
        XCTAssertEqual(corner.x, found.detections[0].corners[0][0] / 2, accuracy: 1e-9)

        await session.open(URL(fileURLWithPath: #filePath)).value
        guard case .failed(let message) = await session.state else { return XCTFail("not failed") }
        XCTAssertTrue(message.contains("not an image"))
    }

    private func thrown<T>(_ work: () async throws -> T) async -> Error? {
        do {
            _ = try await work()
            return nil
        } catch {
            return error
        }
    }
}
