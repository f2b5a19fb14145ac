"""Work on whole datasets: in one process, in several jobs, or on Ray."""
