"""Pictures of series and results, and a web page of them."""
