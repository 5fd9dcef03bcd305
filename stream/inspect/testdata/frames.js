// Reads each frame when its page has polled for readDelay, and writes the results to the document as JSON.
function readFrame({ contentDocument: page }) {
  const listTexts = (selector) => [...page.querySelectorAll(selector)].map((element) => element.textContent);
  const boxes = [...page.querySelectorAll(".stage")].map((card) => card.getBoundingClientRect());
  const graphBox = page.querySelector(".graph").getBoundingClientRect();
  const isInsideGraph = (box) => box.left >= graphBox.left && box.right <= graphBox.right && box.top >= graphBox.top && box.bottom <= graphBox.bottom;
  const doOverlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const { scrollWidth, clientWidth } = page.documentElement;
  const view = {
    Title: page.title,
    Connection: page.getElementById("connection").textContent,
    Status: listTexts(".status")[0],
    Problems: listTexts(".problems li").join("\n"),
    Tiles: Object.fromEntries([...page.querySelectorAll(".tile")].map((tile) => [tile.firstChild.textContent, tile.querySelector(".value").textContent])),
    StageNames: listTexts(".stage h4"),
    EdgeCount: page.querySelectorAll(".graph path").length,
    IsClipped: scrollWidth > clientWidth || graphBox.right > clientWidth || !boxes.every(isInsideGraph),
    HasOverlap: boxes.some((a) => boxes.some((b) => doOverlap(a, b))),
    ImageCount: page.images.length,
    FoldedDetails: listTexts(".details")[0],
  };
  page.querySelector("summary").click();
  return new Promise((resolve) => setTimeout(() => resolve({ ...view, UnfoldedDetails: listTexts(".details")[0] }), 2000));
}

setTimeout(async () => {
  const frames = [...document.querySelectorAll("iframe")];
  const views = await Promise.all(frames.map(async (frame) => [frame.name, await readFrame(frame)]));
  document.querySelector("output").textContent = JSON.stringify(Object.fromEntries(views));
}, readDelay);
