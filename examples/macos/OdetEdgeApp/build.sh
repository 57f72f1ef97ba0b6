#!/bin/bash
# Builds and signs build/OdetEdge.app. Arguments go to `odet-edge freeze`.
# IDENTITY is a "Developer ID Application" certificate; without one, the app runs on this Mac only.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
app=$here/build/OdetEdge.app
helper=$app/Contents/Resources/helper

rm -rf "$app"
mkdir -p "$app/Contents/MacOS" "$app/Contents/Resources"
swift build --package-path "$here" --configuration release
cp "$here/.build/release/OdetEdgeApp" "$app/Contents/MacOS/"
cp "$here/Info.plist" "$app/Contents/"
odet-edge freeze -o "$helper" "$@"

# The hardened runtime loads only libraries of the same team, and an ad hoc signature has none.
sign=(codesign --force --sign -)
if [[ -n ${IDENTITY:-} ]]; then
    sign=(codesign --force --sign "$IDENTITY" --options runtime --timestamp)
fi
# From the inside out: a signature seals what it contains.
find "$helper" -type f \( -name '*.so' -o -name '*.dylib' -o -name Python \) -exec "${sign[@]}" {} +
find "$helper" -type d -name '*.framework' -exec "${sign[@]}" {} +
"${sign[@]}" --entitlements "$here/Helper.entitlements" "$helper/odet-edge"
"${sign[@]}" --entitlements "$here/App.entitlements" "$app"
codesign --verify --strict "$app"
