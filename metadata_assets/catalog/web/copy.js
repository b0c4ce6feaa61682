// Copies the list of dependents. Where the browser refuses, the text is shown and selected.
const copyButton = document.querySelector("#impact button");
const listText = document.querySelector("#impact textarea");
copyButton.addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(listText.value);
    copyButton.textContent = "Copied";
  } catch {
    listText.hidden = false;
    listText.select();
  }
});
