"""Indexing and recall: the database finds candidates, and one pure ranker scores them."""
