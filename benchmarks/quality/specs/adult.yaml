data:
  columns: [age, workclass, fnlwgt, education, education-num, marital-status, occupation, relationship,
            race, sex, capital-gain, capital-loss, hours-per-week, native-country, income]
label: {column: income, positive: [">50K", ">50K."], negative: ["<=50K", "<=50K."]}
context: {age: number, education: category, education-num: number, marital-status: category,
          relationship: category, race: category, sex: category, capital-gain: number, capital-loss: number,
          native-country: category}
item: {workclass: category, occupation: category, hours-per-week: number}
