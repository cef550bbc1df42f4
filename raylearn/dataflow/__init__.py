"""Who calls whom, and when. Nothing here knows an algorithm, or whether actors are Ray's."""
