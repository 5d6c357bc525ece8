"""Page faults and migrations, added up in any order and in bounded memory."""
