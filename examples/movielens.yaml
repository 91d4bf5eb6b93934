# MovieLens ratings (Harper and Konstan 2015), one row per rating. `liked` is 4 stars or more, and
# `liked_movies` holds the user's last earlier likes.
#   make train-export SPEC=examples/movielens.yaml DATA=ratings.csv STORE=models/movies
name: movies
label: liked
time: timestamp
group: user_id
item_id: movie_id
context:
  user_id: category
  age: number
  gender: category
  occupation: category
  zip: category
  liked_movies: categories
item:
  movie_id: category
  year: number
  genres: categories
crosses:
  - [liked_movies, movie_id]
