label: label
context: {user: category, daytime: category, weekday: category, isweekend: category, homework: category,
          weather: category, country: category, city: category}
item: {item: category, cost: category}
