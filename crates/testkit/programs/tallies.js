// A function that is too large to be worth inlining, under another.

function tally(count) {
  let total = 0;
  for (let number = 0; number < count; number++) total = (total * 31 + (number % 7)) | 0;
  return total;
}

function work() {
  return [1, 2, 3].map(() => tally(2e8));
}

console.log(work());
