"""The main window, its layouts, menus and theme."""
