"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const form = document.querySelector("[data-filters]");

// A report filters the cases that it holds. A served page asks the server, which has them all.
function browse() {
  const cases = all(".case"), more = document.getElementById("more"), texts = new Map();
  let limit;

  const textOf = (element) => {
    if (!texts.has(element)) {
      const parts = element.querySelectorAll("summary code, dd, .text");
      texts.set(element, [...parts].map((part) => part.textContent).join("\n").toLowerCase());
    }
    return texts.get(element);
  };

  const fits = (element, wanted, words) =>
    (!wanted.slice || JSON.parse(element.dataset.slices).includes(wanted.slice)) &&
    [...element.querySelectorAll(".reply")].some(({ dataset }) =>
      ["model", "outcome"].every((name) => !wanted[name] || dataset[name] === wanted[name]) &&
      ["regressed", "judged"].every((name) => !wanted[name] || name in dataset)) &&
    (!words || textOf(element).includes(words));

  const show = (most = 50) => {
    const wanted = Object.fromEntries(new FormData(form)), words = wanted.q.trim().toLowerCase();
    let found = 0;
    limit = most;
    for (const element of cases) element.hidden = !fits(element, wanted, words) || ++found > limit;
    document.getElementById("matching").textContent = found.toLocaleString("en");
    more.hidden = found <= limit;
  };

  form.addEventListener("input", () => show());
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => show(limit + 200));
  for (const link of all("[data-slice]")) {
    link.href = "#cases";
    link.addEventListener("click", () => {
      form.reset();
      if (form.elements.slice) form.elements.slice.value = link.dataset.slice;
      show();
    });
  }
  for (const link of all("a.example")) {
    const target = document.getElementById(link.hash.slice(1));
    if (target) link.addEventListener("click", () => Object.assign(target, { hidden: false, open: true }));
    else link.removeAttribute("href");
  }
  show();
}

// Swaps in the part of the page that shows progress, and reloads once a run starts or ends.
async function follow() {
  const shown = document.querySelector("[data-live]");
  const answer = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (answer?.ok) {
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    if (fresh?.dataset.live !== shown.dataset.live) return location.reload();
    shown.replaceWith(fresh);
  }
  setTimeout(follow, 2000);
}

if (form?.dataset.filters === "here") browse();
else form?.addEventListener("change", () => form.submit());
if (document.querySelector("[data-live]")) setTimeout(follow, 2000);
all(".case[id]").find((element) => `#${element.id}` === location.hash)?.toggleAttribute("open", true);
