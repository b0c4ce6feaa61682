// A large lineage drawing opens with its own entity in the middle, and can be dragged about.
const canvas = document.querySelector(".canvas");
const frame = canvas.getBoundingClientRect();
const focused = canvas.querySelector(".focus").getBoundingClientRect();
canvas.scrollBy(
  focused.left + focused.width / 2 - (frame.left + frame.width / 2),
  focused.top + Math.min(focused.height, frame.height) / 2 - (frame.top + frame.height / 2),
);
canvas.addEventListener("mousemove", (event) => {
  if (event.buttons === 1 && event.target !== canvas) {
    canvas.scrollBy(-event.movementX, -event.movementY);
  }
});
