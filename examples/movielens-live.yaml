# MovieLens ratings (Harper and Konstan 2015) with live features. The log has four columns: timestamp, user_id,
# movie_id and liked. The users and the movies are tables.
name: movies
data: {users: users.csv, items: movies.csv}
label: liked
time: timestamp
group: user_id
user_id: user_id
item_id: movie_id
live: {delay: 60s}
context:
  user_id: category
  age: number
  gender: category
  occupation: category
  zip: category
  recent: {type: history, last: 20}
  activity: {type: counter, by: user_id}
item:
  movie_id: category
  year: number
  genres: categories
  popularity: {type: counter, by: movie_id}
  taste: {type: counter, by: [user_id, genres]}
