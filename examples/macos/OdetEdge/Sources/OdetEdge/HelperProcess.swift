import Foundation

/// The child process and its pipes. Blocking reads and writes stay off Swift's task threads.
final class HelperProcess: @unchecked Sendable {
    enum Output: Sendable {
        case line(Data)
        case exited(status: Int32, log: String)
    }

    let output: AsyncStream<Output>
    private let process = Process()
    private let input = Pipe()
    private let writing = DispatchQueue(label: "OdetEdge.writing")

    var identifier: Int32 { process.processIdentifier }

    /// The helper in the app's resources, or else `odet-edge` on the PATH.
    static func find() throws -> URL {
        let bundled = Bundle.main.resourceURL.map { [$0.appendingPathComponent("helper").path] }
        let path = ProcessInfo.processInfo.environment["PATH"] ?? ""
        let folders = (bundled ?? []) + path.split(separator: ":").map(String.init)
        let candidates = folders.map { URL(fileURLWithPath: $0).appendingPathComponent("odet-edge") }
        let found = candidates.first { FileManager.default.isExecutableFile(atPath: $0.path) }
        guard let found else { throw OdetEdgeError.helperNotFound }
        return found
    }

    init(executable: URL, arguments: [String]) throws {
        let (replies, messages) = (Pipe(), Pipe())
        let (stream, sink) = AsyncStream<Output>.makeStream()
        output = stream
        process.executableURL = executable
        process.arguments = arguments
        process.standardInput = input
        process.standardOutput = replies
        process.standardError = messages
        // Writing to a helper that has died must not end the app.
        #if canImport(Darwin)
            _ = fcntl(input.fileHandleForWriting.fileDescriptor, F_SETNOSIGPIPE, 1)
        #else
            signal(SIGPIPE, SIG_IGN)
        #endif

        let ended = DispatchGroup()
        ended.enter()
        process.terminationHandler = { _ in ended.leave() }
        do {
            try process.run()
        } catch {
            ended.leave()
            throw OdetEdgeError.helperNotFound
        }

        let log = LastLine()
        ended.enter()
        Thread.detachNewThread {
            forEachLine(of: messages) { log.text = String(decoding: $0, as: UTF8.self) }
            ended.leave()
        }
        Thread.detachNewThread { [process] in
            forEachLine(of: replies) { sink.yield(.line($0)) }
            ended.wait()
            sink.yield(.exited(status: process.terminationStatus, log: log.text))
            sink.finish()
        }
    }

    /// A failed write means that the helper has died, which `output` reports.
    func send(_ parts: [Data]) {
        writing.async { [input] in
            for part in parts { try? input.fileHandleForWriting.write(contentsOf: part) }
        }
    }

    func stop() {
        writing.async { [input] in try? input.fileHandleForWriting.close() }
        if process.isRunning { process.terminate() }
    }
}

/// Written by one thread, and read only once that thread has finished.
private final class LastLine: @unchecked Sendable {
    var text = ""
}

private func forEachLine(of pipe: Pipe, _ body: (Data) -> Void) {
    var chunk = [UInt8](repeating: 0, count: 1 << 16)
    var line = Data()
    while true {
        let count = read(pipe.fileHandleForReading.fileDescriptor, &chunk, chunk.count)
        if count < 0 && errno == EINTR { continue }
        if count <= 0 { return }
        var rest = chunk[..<count]
        while let end = rest.firstIndex(of: UInt8(ascii: "\n")) {
            body(line + rest[..<end])
            line = Data()
            rest = rest[(end + 1)...]
        }
        line.append(contentsOf: rest)
    }
}
