# TensorFlow's Wide & Deep tutorial, on the Adult data set (Becker and Kohavi 1996, UCI), unmodified:
#   make train-export SPEC=examples/census.yaml DATA=adult.data STORE=models/census
#   widerank evaluate adult.test --store models/census
name: census
data:
  columns: [age, workclass, fnlwgt, education, education-num, marital-status, occupation,
            relationship, race, sex, capital-gain, capital-loss, hours-per-week, native-country,
            income]
label: {column: income, positive: [">50K", ">50K."], negative: ["<=50K", "<=50K."]}
context:
  age: {type: number, boundaries: [18, 25, 30, 35, 40, 45, 50, 55, 60, 65]}
  education-num: number
  capital-gain: number
  capital-loss: number
  education:
    type: category
    values: [Bachelors, Some-college, 11th, HS-grad, Prof-school, Assoc-acdm, Assoc-voc, 9th,
             7th-8th, 12th, Masters, 1st-4th, 10th, Doctorate, 5th-6th, Preschool]
  marital-status:
    type: category
    values: [Married-civ-spouse, Divorced, Never-married, Separated, Widowed, Married-spouse-absent,
             Married-AF-spouse]
  relationship:
    type: category
    values: [Wife, Own-child, Husband, Not-in-family, Other-relative, Unmarried]
item:
  hours-per-week: number
  occupation: {type: category, hash_buckets: 1000}
  workclass:
    type: category
    values: [Private, Self-emp-not-inc, Self-emp-inc, Federal-gov, Local-gov, State-gov,
             Without-pay, Never-worked]
crosses:
  - [education, occupation]
  - [age, education, occupation]
