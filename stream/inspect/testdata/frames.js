// Reads each frame when its page has polled for readDelay, and writes the results to the document as JSON.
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

// After the first polls, each page is scrolled to its end. A frame's name can also ask for a selection, or to be hidden.
setTimeout(() => {
  for (const { name, contentDocument: page, contentWindow: view } of document.querySelectorAll("iframe")) {
    view.scrollTo(0, page.body.scrollHeight);
    if (name.includes("selected")) view.getSelection().selectAllChildren(page.querySelector(".stage h4"));
    if (name.includes("hidden")) Object.defineProperty(page, "hidden", { value: true });
  }
}, 3000);

setTimeout(async () => {
  const frames = [...document.querySelectorAll("iframe")];
  const views = await Promise.all(frames.map(async (frame) => [frame.name, await readFrame(frame)]));
  document.querySelector("output").textContent = JSON.stringify(Object.fromEntries(views));
}, readDelay);
