import Foundation

struct Request: Encodable {
    struct Pixels: Encodable {
        let data: Data
        let width, height, channels: Int
    }

    static let largestLine = 256 << 20

    let id: Int
    var method = "cancel"
    var path: String?
    var file: Data?
    var pixels: Pixels?
    var options: DetectOptions?
    var geojson: Bool?

    init(cancelling id: Int) {
        self.id = id
    }

    init(id: Int, scene: SceneInput, options: DetectOptions, geojson: Bool) {
        (self.id, method, self.options, self.geojson) = (id, "detect", options, geojson)
        switch scene {
        case .path(let url): path = url.path
        case .file(let data): file = data
        case .pixels(let data, let width, let height, let channels):
            pixels = Pixels(data: data, width: width, height: height, channels: channels)
        }
    }

    func line() throws -> Data {
        let encoder = JSONEncoder()
        encoder.outputFormatting = .withoutEscapingSlashes
        let line = try encoder.encode(self) + [UInt8(ascii: "\n")]
        // The helper cannot tell whose request a longer line was, so it is refused here.
        guard line.count <= Self.largestLine else {
            throw OdetEdgeError.refused("A request may have 256 MiB: send a path.")
        }
        return line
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
