"""What `./dev bench` runs. docs/benchmarks.md gives the method."""
