import Foundation

/// What to search.
public enum SceneInput: Sendable {
    /// A file that the helper may open itself.
    case path(URL)
    /// A file's bytes, for a sandboxed helper that may not. A GeoTIFF keeps its place on Earth.
    case file(Data)
    /// 8-bit rows with no padding: grey, grey and alpha, RGB or RGBA.
    case pixels(Data, width: Int, height: Int, channels: Int)
}

/// The options of `odet-edge detect`. Nil leaves a choice to the model or the scene.
public struct DetectOptions: Codable, Sendable {
    public var score: Double?
    public var classes: [String]?
    public var tile: Int?
    public var overlap: Int?
    public var gsd: Double?
    public var scale: Double?
    public var bands: [Int]?
    public var range: [Double]?
    public var stretch: String?
    /// "amplitude", "power" or "db".
    public var units: String?
    public var pixelSize: Double?
    public var height: Double?
    /// Paths of vector files.
    public var aoi: String?
    public var exclude: String?
    /// The shortest and the longest object to keep, in metres.
    public var length: [Double]?
    /// Whether a folder's files are searched as one scene.
    public var mosaic: Bool?
    /// Whether to search ground that looks empty at a low resolution, too.
    public var exhaustive: Bool?

    enum CodingKeys: String, CodingKey {
        case score, classes, tile, overlap, gsd, scale, bands, range, stretch
        case units, height, aoi, exclude, length, mosaic, exhaustive
        case pixelSize = "pixel_size"
    }

    public init(score: Double? = nil, classes: [String]? = nil, scale: Double? = nil) {
        self.score = score
        self.classes = classes
        self.scale = scale
    }
}

public struct Detection: Codable, Sendable, Equatable {
    /// le90, in scene pixels: centre x and y, long side, short side, radians.
    public let box: [Double]
    /// Four `[x, y]` pairs, in order around the box.
    public let corners: [[Double]]
    public let score: Double
    /// An index into the model's classes.
    public let label: Int
    public let className: String

    enum CodingKeys: String, CodingKey {
        case box, corners, score, label
        case className = "class"
    }
}

public struct Detections: Codable, Sendable {
    public let width: Int
    public let height: Int
    public let detections: [Detection]
    /// RFC 7946 text, if it was asked for and the scene has a place on Earth.
    public let geojson: String?

    /// Such as "2 plane, 12 ship".
    public var summary: String {
        let groups = Dictionary(grouping: detections, by: \.className).sorted { $0.key < $1.key }
        let counts = groups.map { "\($0.value.count) \($0.key)" }
        return counts.isEmpty ? "No objects" : counts.joined(separator: ", ")
    }

    /// A detection's corners in a view of `size` that shows the whole scene.
    public func outline(of detection: Detection, in size: CGSize) -> [CGPoint] {
        detection.corners.map {
            CGPoint(x: $0[0] * size.width / Double(width), y: $0[1] * size.height / Double(height))
        }
    }
}

public struct HelperInfo: Codable, Sendable {
    public let `protocol`: Int
    public let version: String
    public let provider: String
    public let classes: [String]
}

public enum OdetEdgeError: LocalizedError, Equatable {
    case helperNotFound
    case helperStopped(status: Int32, log: String)
    case unsupportedProtocol(Int)
    /// The helper's own words on a bad scene, option or model.
    case refused(String)

    public var errorDescription: String? {
        switch self {
        case .helperNotFound: "odet-edge is neither in the app's bundle nor on the PATH."
        case .helperStopped(let status, let log): "The helper stopped with status \(status). \(log)"
        case .unsupportedProtocol(let version): "The helper speaks protocol \(version), not 1."
        case .refused(let message): message
        }
    }
}
