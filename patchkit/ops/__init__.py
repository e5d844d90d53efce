"""One operation a file. Each takes a `Context` and returns a `Result`; none prints or exits."""
