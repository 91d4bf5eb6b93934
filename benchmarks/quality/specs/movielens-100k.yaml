label: liked
time: timestamp
context: {user_id: category, age: number, gender: category, occupation: category, zip: category,
          liked_movies: categories}
item: {movie_id: category, year: number, genres: categories}
