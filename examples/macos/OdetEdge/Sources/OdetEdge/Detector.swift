import Foundation

/// A running `odet-edge serve`. Keep one for the life of the app; requests run in order.
public actor Detector {
    private struct Waiter {
        let progress: (@Sendable (Double) -> Void)?
        let continuation: CheckedContinuation<Detections, Error>
    }

    public nonisolated let info: HelperInfo
    nonisolated let helper: HelperProcess
    private var waiters: [Int: Waiter] = [:]
    private var lastID = 0
    private var ending: Error?

    /// Starts the helper and waits until its model is loaded.
    ///
    /// - Parameters:
    ///   - model: A file or a bundled model's name. Nil is the helper's own.
    ///   - executable: Nil is the app's bundled helper, or else `odet-edge` on the PATH.
    public init(model: String? = nil, provider: String = "auto", executable: URL? = nil) async throws {
        let arguments = ["serve", "--provider", provider] + (model.map { ["--model", $0] } ?? [])
        let helper = try HelperProcess(
            executable: executable ?? HelperProcess.find(), arguments: arguments)
        do {
            info = try await Self.greeting(from: helper)
        } catch {
            helper.stop()
            throw error
        }
        self.helper = helper
        Task { [weak self, output = helper.output] in
            for await item in output { await self?.receive(item) }
        }
    }

    deinit {
        helper.stop()
    }

    /// Finds the objects in a scene. Cancelling the task stops the work and keeps the helper.
    ///
    /// - Parameter progress: Called with the share done, from 0 to 1, off the main thread.
    public func detect(
        _ scene: SceneInput,
        options: DetectOptions = DetectOptions(),
        geojson: Bool = false,
        progress: (@Sendable (Double) -> Void)? = nil
    ) async throws -> Detections {
        try Task.checkCancellation()
        if let ending { throw ending }
        lastID += 1
        let id = lastID
        let request = try Request(id: id, scene: scene, options: options, geojson: geojson).encoded()
        let cancellation = try Request(cancelling: id).encoded()
        helper.send(request)
        return try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation {
                waiters[id] = Waiter(progress: progress, continuation: $0)
            }
        } onCancel: { [helper] in
            helper.send(cancellation)
        }
    }

    private static func greeting(from helper: HelperProcess) async throws -> HelperInfo {
        for await item in helper.output {
            switch try reply(in: item).event {
            case .ready(let info) where info.protocol == 1: return info
            case .ready(let info): throw OdetEdgeError.unsupportedProtocol(info.protocol)
            case .finished(.failure(let error)): throw error
            default: continue
            }
        }
        throw CancellationError()
    }

    private static func reply(in item: HelperProcess.Output) throws -> Reply {
        switch item {
        case .line(let line): return try JSONDecoder().decode(Reply.self, from: line)
        case .exited(let status, let log): throw OdetEdgeError.helperStopped(status: status, log: log)
        }
    }

    private func receive(_ item: HelperProcess.Output) {
        do {
            let reply = try Self.reply(in: item)
            guard let id = reply.id else { return }
            switch reply.event {
            case .progress(let share): waiters[id]?.progress?(share)
            case .finished(let result): waiters.removeValue(forKey: id)?.continuation.resume(with: result)
            case .ready, .unknown: break
            }
        } catch {
            ending = error
            for waiter in waiters.values { waiter.continuation.resume(throwing: error) }
            waiters = [:]
        }
    }
}
