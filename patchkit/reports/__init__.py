"""What `verify` found, as JSON, JUnit XML, HTML and Markdown. Values in, text out."""
