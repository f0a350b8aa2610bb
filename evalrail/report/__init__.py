"""Stored runs as HTML, Markdown and JUnit, and the figures that the terminal shares."""
