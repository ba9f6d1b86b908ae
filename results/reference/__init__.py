"""The reference results. They are installed as `opbench_reference`, for --reference."""
