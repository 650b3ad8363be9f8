"""Grid mazes with random jumps, after the GridMaze of OpenSpiel's Swift library."""
