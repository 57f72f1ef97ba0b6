import Foundation

/// What an app shows for the scene that was last opened. It holds no UI, so it is tested anywhere.
@MainActor
public final class SceneSession {
    public enum State: Sendable {
        case empty
        case working(Double)
        case done(Detections)
        case failed(String)
    }

    public private(set) var state = State.empty { didSet { onChange(state) } }
    public var onChange: (State) -> Void = { _ in }
    private(set) var detector: Detector?
    private var task: Task<Void, Never>?

    public init() {}

    /// Searches a file, in place of any that is being searched.
    ///
    /// The bytes go over the pipe, because a sandboxed helper may not open what the user drops.
    @discardableResult
    public func open(_ url: URL) -> Task<Void, Never> {
        task?.cancel()
        state = .working(0)
        let next = Task {
            let outcome = await search(url)
            if !Task.isCancelled { state = outcome }
        }
        task = next
        return next
    }

    public func cancel() {
        task?.cancel()
        state = .empty
    }

    private func search(_ url: URL) async -> State {
        do {
            let bytes = try Data(contentsOf: url, options: .mappedIfSafe)
            if detector == nil { detector = try await Detector() }
            guard let detector else { return .empty }
            let current = task
            let found = try await detector.detect(.file(bytes), geojson: true) { share in
                Task { @MainActor in
                    if case .working = self.state, self.task == current { self.state = .working(share) }
                }
            }
            return .done(found)
        } catch {
            if case OdetEdgeError.helperStopped = error { detector = nil }  // the next scene starts one
            return .failed(error.localizedDescription)
        }
    }
}
