import AppKit
import OdetEdge
import SwiftUI

@main
struct OdetEdgeApp: App {
    var body: some Scene {
        Window("OdetEdge", id: "main") { ContentView().frame(minWidth: 640, minHeight: 480) }
    }
}

@MainActor
struct ContentView: View {
    @State private var session = SceneSession()
    @State private var state = SceneSession.State.empty
    @State private var picture: NSImage?

    var body: some View {
        content
            .padding()
            .frame(maxWidth: .infinity, maxHeight: .infinity)
            .contentShape(Rectangle())
            .onAppear { session.onChange = { state = $0 } }
            .dropDestination(for: URL.self) { urls, _ in
                guard let url = urls.first else { return false }
                picture = NSImage(contentsOf: url)
                session.open(url)
                return true
            }
    }

    @ViewBuilder private var content: some View {
        switch state {
        case .empty:
            Text("Drop a GeoTIFF, PNG or JPEG here")
        case .failed(let message):
            Text(message).textSelection(.enabled)
        case .working(let share):
            VStack {
                ProgressView(value: share).frame(width: 240)
                Button("Cancel") { session.cancel() }
            }
        case .done(let found):
            VStack {
                BoxesView(picture: picture, found: found)
                HStack {
                    Text(found.summary)
                    Spacer()
                    Button("Save GeoJSON…") { save(found.geojson ?? "") }
                        .disabled(found.geojson == nil)
                }
            }
        }
    }

    private func save(_ geojson: String) {
        let panel = NSSavePanel()
        panel.nameFieldStringValue = "detections.geojson"
        guard panel.runModal() == .OK, let url = panel.url else { return }
        do {
            try geojson.write(to: url, atomically: true, encoding: .utf8)
        } catch {
            NSAlert(error: error).runModal()
        }
    }
}

struct BoxesView: View {
    let picture: NSImage?
    let found: Detections
    private let colours: [Color] = [.yellow, .pink, .cyan, .green, .orange, .purple]

    var body: some View {
        Canvas { context, size in
            if let picture {
                context.draw(Image(nsImage: picture), in: CGRect(origin: .zero, size: size))
            }
            for detection in found.detections {
                var path = Path()
                path.addLines(found.outline(of: detection, in: size))
                path.closeSubpath()
                context.stroke(path, with: .color(colours[detection.label % colours.count]))
            }
        }
        .aspectRatio(CGSize(width: found.width, height: found.height), contentMode: .fit)
    }
}
