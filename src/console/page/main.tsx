/*! The bundle includes Preact, under the MIT licence: see assets/console/preact-LICENSE.txt. */
import { render } from "preact";
import { App } from "./app.tsx";
import { session } from "./client.ts";
import { SignIn } from "./sign-in.tsx";
import "./styles/index.css";

const show = () => render(session.token() === null ? <SignIn onSignedIn={show} /> : <App />, document.body);
show();
