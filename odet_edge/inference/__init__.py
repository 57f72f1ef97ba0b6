"""From a scene to its objects: windows, the network, and the merge across seams."""
