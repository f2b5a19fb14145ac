"""Questions about images, from users' tables and from public benchmarks."""
