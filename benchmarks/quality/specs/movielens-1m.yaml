label: liked
context: {user_id: category, age: number, gender: category, occupation: category, zip: category}
item: {movie_id: category, year: number, genres: categories}
