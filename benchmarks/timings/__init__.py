"""Times every command and public function, on a small input, a usual one and one ten times that."""
