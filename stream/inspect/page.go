package inspect

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
)

var (
	//go:embed page/style.css
	pageStyle string
	//go:embed page/format.js
	formatScript string
	//go:embed page/history.js
	historyScript string
	//go:embed page/graph.js
	graphScript string
	//go:embed page/summary.js
	summaryScript string
	//go:embed page/main.js
	mainScript string
)

// pageTemplate is the same for every pipeline. Names and errors reach the page only as JSON.
const pageTemplate = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sluice</title>
<link rel="icon" href="data:,">
<style>%s</style>
<header id="bar"><h1>Sluice</h1><b id="worst" role="status"></b><span id="connection"></span></header>
<noscript>This page needs JavaScript. The same data is in <a href="stages.txt">stages.txt</a>.</noscript>
<main></main>
<nav></nav>
<script>%s</script>
</html>
`

const securityPolicy = "default-src 'none'; style-src '%s'; script-src '%s'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func servePage(w http.ResponseWriter) {
	script := formatScript + historyScript + graphScript + summaryScript + mainScript
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(securityPolicy, hashSource(pageStyle), hashSource(script)))
	fmt.Fprintf(w, pageTemplate, pageStyle, script)
}

// hashSource hashes source as a browser does, after removing the carriage returns of a Windows checkout.
func hashSource(source string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(source, "\r\n", "\n")))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
