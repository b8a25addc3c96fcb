"""The token inspector and the timeline."""
