import Foundation

struct Request: Encodable {
    struct Pixels: Encodable {
        let width, height, channels: Int
    }

    private enum CodingKeys: CodingKey { case id, method, path, file, pixels, options, geojson, bytes }

    static let mostBytes = 256 << 20

    let id: Int
    var method = "cancel"
    var path: String?
    var file: Bool?
    var pixels: Pixels?
    var options: DetectOptions?
    var geojson: Bool?
    var bytes: Int?
    private var raw = Data()

    init(cancelling id: Int) {
        self.id = id
    }

    init(id: Int, scene: SceneInput, options: DetectOptions, geojson: Bool) {
        (self.id, method, self.options, self.geojson) = (id, "detect", options, geojson)
        switch scene {
        case .path(let url): path = url.path
        case .file(let data): (file, raw) = (true, data)
        case .pixels(let data, let width, let height, let channels):
            (pixels, raw) = (Pixels(width: width, height: height, channels: channels), data)
        }
        bytes = raw.count
    }

    /// The JSON line, and the scene's bytes after it.
    func encoded() throws -> [Data] {
        guard raw.count <= Self.mostBytes else {
            throw OdetEdgeError.refused("A request may have 256 MiB: send a path.")
        }
        return [try JSONEncoder().encode(self) + [UInt8(ascii: "\n")], raw]
    }
}

struct Reply: Decodable {
    enum Event {
        case ready(HelperInfo)
        case progress(Double)
        case finished(Result<Detections, Error>)
        case unknown
    }

    private enum Keys: CodingKey { case id, event, done, total, message }

    let id: Int?
    let event: Event

    init(from decoder: Decoder) throws {
        let fields = try decoder.container(keyedBy: Keys.self)
        id = try fields.decodeIfPresent(Int.self, forKey: .id)
        switch try fields.decode(String.self, forKey: .event) {
        case "ready":
            event = .ready(try HelperInfo(from: decoder))
        case "progress":
            let done = try fields.decode(Double.self, forKey: .done)
            event = .progress(done / (try fields.decode(Double.self, forKey: .total)))
        case "result":
            event = .finished(Result { try Detections(from: decoder) })
        case "cancelled":
            event = .finished(.failure(CancellationError()))
        case "error":
            let message = try fields.decode(String.self, forKey: .message)
            event = .finished(.failure(OdetEdgeError.refused(message)))
        default:
            event = .unknown
        }
    }
}
