import { untagged } from "../commands/gather.js";
import { lost } from "../errors.js";
import type { Content } from "../link/exchange.js";
import { route } from "../link/route.js";
import { asQuery } from "../link/transport.js";
import type { PolicyFields } from "../wire/policies.js";
import type { Limits, Upload } from "../wire/sandboxes.js";
import type { Template, TemplateEvent, TemplateSettings } from "../wire/templates.js";
import { Group, type InProject } from "./group.js";

interface Watched extends InProject {
  /** Is called with each event on the way. */
  progress?: (event: TemplateEvent) => void;
}

export interface PullOptions extends Watched {
  /** Without one, the image is only cached. */
  name?: string;
}

/** The policy and the limits are for the sandbox of each step. */
export interface BuildOptions extends Watched, PolicyFields {
  /** Its text. */
  dockerfile: string;
  /** The files for `COPY` and `ADD`. */
  context?: Upload;
  args?: Record<string, string>;
  target?: string;
  no_cache?: boolean;
  limits?: Partial<Limits>;
  settings?: TemplateSettings;
}

export class Templates extends Group {
  list(options: InProject = {}): Promise<Template[]> {
    return this.transport.list("/templates", asQuery(options));
  }

  /** From a tar archive of a root filesystem or an OCI layout, or the output of `docker save`. */
  import(name: string, archive: Exclude<Content, string>, options: InProject = {}): Promise<Template> {
    return this.transport.call("PUT", route`/templates/${name}`, { ...asQuery(options), body: archive });
  }

  pull(image: string, options: PullOptions = {}): Promise<Template> {
    return this.#make("/images/pull", { ...options, image });
  }

  build(name: string, options: BuildOptions): Promise<Template> {
    return this.#make("/images/build", { ...options, name, context: options.context?.id });
  }

  /** Changes the settings that are given. */
  set(name: string, { project, signal, ...json }: TemplateSettings & InProject): Promise<Template> {
    return this.transport.call("PATCH", route`/templates/${name}`, { query: { project }, json, signal });
  }

  delete(name: string, options: InProject = {}): Promise<void> {
    return this.transport.call("DELETE", route`/templates/${name}`, asQuery(options));
  }

  /** Removes cached images and build steps. */
  prune(options: InProject = {}): Promise<{ removed: string[]; freed_bytes: number }> {
    return this.transport.call("POST", "/images/prune", asQuery(options));
  }

  async #make<T extends Watched>(path: string, { project, signal, progress, ...json }: T): Promise<Template> {
    const reply = await this.transport.open("POST", path, { query: { project }, json, signal });
    for await (const event of reply.lines<TemplateEvent | ({ type: "done" } & Template)>()) {
      if (event.type === "done") return untagged(event);
      progress?.(event);
    }
    throw lost("the stream ended before the template was made");
  }
}
