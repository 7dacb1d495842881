"""The shipped gin files. As a package, gin finds them from any directory."""
