"""How poolkit's time changes with dtype, window, threads and size, and what a call and a start cost."""
