"""The middle of the window: the transcript, the composer and the settings of a reply."""
