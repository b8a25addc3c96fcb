"""The main window, and the bars, menus and panels around the chat."""
