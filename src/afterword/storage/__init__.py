"""All SQL. What differs between databases sits behind `Database`."""
