const byId = (id) => document.getElementById(id);
const list = byId("list"), search = byId("search");
const marks = [...document.querySelectorAll("[data-kernel]")];  // in the list, the timeline and the chart
const partOf = (button) => byId(`kernel-${button.dataset.kernel}`).content;
const shown = () => [...list.children].filter((button) => !button.hidden);
const chosen = () => list.querySelector("[aria-current]");

function choose(number) {
  for (const mark of marks) {
    if (mark.dataset.kernel === number) mark.setAttribute("aria-current", "true");
    else mark.removeAttribute("aria-current");
  }
  const [facts, source] = partOf(chosen()).cloneNode(true).children;
  byId("facts").replaceChildren(facts);
  byId("source").replaceChildren(source);
  for (const button of list.children) button.tabIndex = button === chosen() ? 0 : -1;
  chosen().scrollIntoView({ block: "nearest" });
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const found = new Set();
  for (const button of list.children) {
    const text = partOf(button).textContent.toLowerCase();
    button.hidden = !words.every((word) => text.includes(word));
    if (!button.hidden) found.add(button.dataset.kernel);
  }
  for (const mark of marks) mark.classList.toggle("missed", !found.has(mark.dataset.kernel));
  byId("count").textContent = `${found.size} of ${list.children.length} kernels. ↑ and ↓ move through them.`;
  if (found.size && chosen().hidden) choose(shown()[0].dataset.kernel);
}

document.addEventListener("click", (event) => {
  const mark = event.target.closest("[data-kernel]");
  if (mark) choose(mark.dataset.kernel);
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
    search.focus();
  } else if (step && !event.target.closest("select, pre")) {
    event.preventDefault();
    const next = shown()[shown().indexOf(chosen()) + step];
    if (!next) return;
    choose(next.dataset.kernel);
    if (event.target !== search) next.focus();
  }
});

search.addEventListener("input", filter);
byId("order").addEventListener("change", (event) => {
  const key = event.target.value;
  list.append(...[...list.children].sort((a, b) => a.dataset[key] - b.dataset[key]));
});

const theme = document.documentElement.classList;
theme.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
byId("theme").addEventListener("click", () => theme.toggle("dark"));

// Start at the kernel that took longest.
const slowest = list.querySelector('[data-rank="0"]');
if (slowest) choose(slowest.dataset.kernel);
filter();
