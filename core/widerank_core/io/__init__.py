"""Reading and writing files of rows. A serving worker imports none of this."""
