for (const film of document.querySelectorAll(".film")) {
  const steps = JSON.parse(film.dataset.steps);
  const [button, slider, output] = film.querySelector(".controls").children;
  const still = matchMedia("(prefers-reduced-motion: reduce)");
  let timer = null;
  const show = (frame) => {
    slider.value = frame;
    output.textContent = `Step ${steps[frame]}`;
    slider.setAttribute("aria-valuetext", output.textContent);
    film.style.setProperty("--at", `${(100 * frame) / Math.max(steps.length - 1, 1)}%`);
  };
  const play = (playing) => {
    clearInterval(timer);
    timer = playing ? setInterval(() => show((slider.valueAsNumber + 1) % steps.length), 300) : null;
    button.textContent = playing ? "Pause" : "Play";
  };
  button.addEventListener("click", () => play(timer === null));
  slider.addEventListener("input", () => {
    play(false);
    show(slider.valueAsNumber);
  });
  still.addEventListener("change", () => still.matches && play(false));
  play(!still.matches && steps.length > 1);
}
