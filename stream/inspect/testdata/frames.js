// Reads each frame when its page has made enough polls, and writes the results to the document as JSON.
function readFrame({ contentDocument: page, contentWindow: view }) {
  const listTexts = (selector) => [...page.querySelectorAll(selector)].map((element) => element.textContent);
  const boxes = [...page.querySelectorAll(".stage")].map((card) => card.getBoundingClientRect());
  const isInsideGraph = (card) => {
    const box = card.getBoundingClientRect(), graphBox = card.parentElement.getBoundingClientRect();
    return box.left >= graphBox.left && box.right <= graphBox.right && box.top >= graphBox.top && box.bottom <= graphBox.bottom;
  };
  const doOverlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const hidesText = (element) => element.scrollWidth > element.clientWidth + 1 || element.scrollHeight > element.clientHeight + 1;
  const { scrollWidth, clientWidth } = page.documentElement;
  const worstBox = page.getElementById("worst").getBoundingClientRect();
  const result = {
    Title: page.title,
    Connection: page.getElementById("connection").textContent,
    Worst: worstBox.top >= 0 && worstBox.bottom <= view.innerHeight ? listTexts("#worst")[0] : "",
    Status: listTexts(".status")[0],
    Problems: listTexts(".problems li").join("\n"),
    Tiles: Object.fromEntries([...page.querySelectorAll(".tile")].map((tile) => [tile.firstChild.textContent, tile.querySelector(".value").textContent])),
    StageNames: listTexts(".stage h4"),
    EdgeCount: page.querySelectorAll(".graph path").length,
    IsClipped: scrollWidth > clientWidth || ![...page.querySelectorAll(".stage")].every(isInsideGraph) ||
      [...page.querySelectorAll("section, .stage, .stage h4, .problems code")].some(hidesText),
    HasOverlap: boxes.some((a) => boxes.some((b) => doOverlap(a, b))),
    ImageCount: page.images.length,
    Selection: view.getSelection().toString(),
    FoldedDetails: listTexts(".details")[0],
  };
  page.querySelector("summary").click();
  return new Promise((resolve) => setTimeout(() => resolve({ ...result, UnfoldedDetails: listTexts(".details")[0] }), 2000));
}

// waitForPolls resolves when the page in view starts its count-th next poll. It has then rendered the earlier ones.
function waitForPolls(view, count) {
  const { fetch } = view;
  return new Promise((resolve) => {
    view.fetch = (...args) => {
      if (--count === 0) resolve();
      return fetch.apply(view, args);
    };
  });
}

// After its first polls, the page is scrolled to its end. A frame's name can also ask for a selection, or to be hidden.
async function viewFrame(frame) {
  const { name, contentDocument: page, contentWindow: view } = frame;
  await waitForPolls(view, 2);
  view.scrollTo(0, page.body.scrollHeight);
  if (name.includes("selected")) view.getSelection().selectAllChildren(page.querySelector(".stage h4"));
  if (name.includes("hidden")) Object.defineProperty(page, "hidden", { value: true });
  await waitForPolls(view, 5); // some recordings change at their sixth response
  const result = await readFrame(frame);
  frame.remove();
  return [name, result];
}

addEventListener("load", async () => {
  const views = await Promise.all([...document.querySelectorAll("iframe")].map(viewFrame));
  document.querySelector("output").textContent = JSON.stringify(Object.fromEntries(views));
});
