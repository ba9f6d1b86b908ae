"""The figures of a report. Every module here imports matplotlib."""
