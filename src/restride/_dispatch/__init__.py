"""The one path from a public function to the code that serves it."""
