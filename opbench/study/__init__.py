"""Carries out a `Study` in the command's own process, which never imports torch."""
