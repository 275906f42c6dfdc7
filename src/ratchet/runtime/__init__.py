"""What any long job needs: running side by side, clocks, threads, and loading users' functions."""
